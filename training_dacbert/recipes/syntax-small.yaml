# A stock ModernBERT that also predicts dependency trees. Hours on a CPU, minutes on a GPU.
architecture: modernbert
num_hidden_layers: 8
num_submodel_layers: 0
long_seq_length: 512
milestones: 4
syntax_loss: 0.25
syntax_sample_words: 20000000
mlm_probability: 0.3
unmasked_share: 0.1
muon: true
hidden_size: 256
position_embedding_type: rotary
vocab_size: 16384
budget: 2h
total_batch_size: 128
per_device_train_batch_size: 32
learning_rate: 1.5e-3
