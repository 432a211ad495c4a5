# A stock ModernBERT that also predicts dependency trees. The full size: BERT-base's width, on one GPU for a day.
architecture: modernbert
num_hidden_layers: 16
num_submodel_layers: 0
long_seq_length: 1024
milestones: 4
syntax_loss: 0.25
syntax_sample_words: 100000000
mlm_probability: 0.3
unmasked_share: 0.1
muon: true
position_embedding_type: rotary
dataset_name:
  - wikimedia/wikipedia:20231101.en
  - lucadiliello/bookcorpusopen
budget: 24h
per_device_train_batch_size: 256  # the paper's 128 leave a fast GPU waiting for its host
eval_steps: 0.01
