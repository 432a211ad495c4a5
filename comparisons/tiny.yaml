# Does syntax help at the tiny size? dacbert compare comparisons/tiny.yaml --output_dir out/tiny_comparison
seeds: [1, 2, 3]
pretrain:
  recipe: tiny
  train_file: corpus
  max_steps: 4000
chunker:
  budget: 1h
  chunker_batch_size: 32
arms:
  crammed: {architecture: crammed}
  spacy: {chunker: spacy}
  learned: {chunker: learned}
  random: {chunk_control: random}
  crammed-sinusoidal: {architecture: crammed, position_embedding_type: sinusoidal}
  spacy-sinusoidal: {chunker: spacy, position_embedding_type: sinusoidal}
blimp:
  data_dir: blimp
  max_pairs: 100
glue:
  data_dir: glue
  task_name: [mrpc, stsb, rte]
  num_train_epochs: 3
  learning_rate: 2e-4
