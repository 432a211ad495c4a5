# `small`, with the changes of `best`.
chunker: learned
stage: 2
share_embeddings: true
mlm_probability: 0.3
muon: true
hidden_size: 256
num_hidden_layers: 6
num_submodel_layers: 2
position_embedding_type: rotary
vocab_size: 16384
budget: 2h
total_batch_size: 128
stage1_batch_size: 64
chunker_batch_size: 32
per_device_train_batch_size: 32
learning_rate: 1.5e-3
