# The paper's run: one GPU for a day. The model and the optimiser are the flags' defaults.
# The paper's own two data sets are scripts, which `datasets` no longer loads; these are their Parquet successors.
dataset_name:
  - wikimedia/wikipedia:20231101.en
  - lucadiliello/bookcorpusopen
budget: 24h
per_device_train_batch_size: 256  # the paper's 128 leave a fast GPU waiting for its host
eval_steps: 0.01
