# Do chunks lower the loss at the tiny size? docs/results.md has the commands, and how each arm's rate was chosen.
seeds: [1, 2, 3]
pretrain:
  recipe: tiny
  prepared_dir: out/results/rows
  chunker_name_or_path: out/results/short_chunker
  max_steps: 1500
  max_eval_samples: 1024
  eval_steps: 300
  save_steps: 500
  bf16: true
  use_cpu: true
arms:
  crammed: {architecture: crammed, learning_rate: 8e-3}
  spacy: {chunker: spacy, learning_rate: 8e-3}
  learned: {chunker: learned, learning_rate: 8e-3}
  random: {chunk_control: random, learning_rate: 8e-3}
  crammed-sinusoidal: {architecture: crammed, position_embedding_type: sinusoidal, learning_rate: 4e-3}
  spacy-sinusoidal: {chunker: spacy, position_embedding_type: sinusoidal, learning_rate: 4e-3}
blimp:
  data_dir: blimp
  max_pairs: 100
  bf16: true
glue:
  data_dir: glue
  task_name: [mrpc, stsb]
  num_train_epochs: 2
  per_device_train_batch_size: 32
  learning_rate: 5e-4
  dropout: 0
  train_sampling_strategy: group_by_length
  bf16: true
  use_cpu: true
