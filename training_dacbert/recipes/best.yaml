# The paper's size and budget, with the changes that won at the tiny size. They are untried at this one.
chunker: learned
stage: 2
share_embeddings: true
mlm_probability: 0.3
muon: true
position_embedding_type: rotary
dataset_name:
  - wikimedia/wikipedia:20231101.en
  - lucadiliello/bookcorpusopen
budget: 24h
per_device_train_batch_size: 256  # the paper's 128 leave a fast GPU waiting for its host
eval_steps: 0.01
