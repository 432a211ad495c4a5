# `best-tiny` as a Crammed BERT that also predicts dependency trees.
architecture: crammed
syntax_loss: 0.25
syntax_sample_words: 2000000
mlm_probability: 0.3
muon: true
hidden_size: 128
num_hidden_layers: 3
num_submodel_layers: 1
position_embedding_type: rotary
vocab_size: 8192
budget: 10m
total_batch_size: 16
per_device_train_batch_size: 16
learning_rate: 1.6e-2
logging_steps: 0.02
eval_steps: 0.2
