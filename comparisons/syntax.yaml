# Does syntax help a task? Equal time at the tiny size. docs/results-syntax.md has the commands.
seeds: [1, 2]
pretrain:
  recipe: best-tiny
  train_file: [corpus/wiki, corpus/books]
  max_words: 1000000
  validation_split_percentage: 3
  budget: 3m
  max_eval_samples: 1024
  eval_strategy: "no"
  save_strategy: "no"
chunker: {max_steps: 800}
arms:
  crammed: {architecture: crammed}
  target: {architecture: crammed, syntax_loss: 0.25}
  tenth: {architecture: crammed, syntax_loss: 0.25, syntax_sample_words: 200000}
  control: {architecture: crammed, syntax_loss: 0.25, syntax_control: true}
  spacy: {chunker: spacy}
  learned: {chunker: learned}
  random: {chunk_control: random}
  spacy-target: {chunker: spacy, syntax_loss: 0.25}
  learned-target: {chunker: learned, syntax_loss: 0.25}
finetune:
  roles:
    train_file: srl/en_ewt-up-dev.conllu
    validation_file: srl/en_ewt-up-test.conllu
    num_train_epochs: 8
    train_sampling_strategy: group_by_length
