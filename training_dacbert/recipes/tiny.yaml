# Minutes on a CPU. Short runs learn next to nothing with sinusoidal positions or large batches.
hidden_size: 128
num_hidden_layers: 3
num_submodel_layers: 1
position_embedding_type: rotary
vocab_size: 8192
budget: 10m
total_batch_size: 16
stage1_batch_size: 16
chunker_batch_size: 16
per_device_train_batch_size: 16
learning_rate: 8e-3
logging_steps: 0.02
eval_steps: 0.2
