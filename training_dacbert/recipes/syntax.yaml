# `best` as a Crammed BERT that also predicts dependency trees. It is untried at this size.
architecture: crammed
syntax_loss: 0.25
syntax_sample_words: 100000000
mlm_probability: 0.3
muon: true
position_embedding_type: rotary
dataset_name:
  - wikimedia/wikipedia:20231101.en
  - lucadiliello/bookcorpusopen
budget: 24h
per_device_train_batch_size: 256  # the paper's 128 leave a fast GPU waiting for its host
eval_steps: 0.01
