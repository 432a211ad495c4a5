# The first two arms of syntax.yaml at the small size, for about as many tokens. The rate is halved for twice the width.
seeds: [1]
pretrain:
  recipe: best-small
  train_file: [corpus/wiki, corpus/books]
  max_words: 1000000
  validation_split_percentage: 3
  max_steps: 500
  total_batch_size: 16
  per_device_train_batch_size: 16
  learning_rate: 8e-3
  max_eval_samples: 1024
  eval_strategy: "no"
  save_strategy: "no"
arms:
  crammed: {architecture: crammed}
  target: {architecture: crammed, syntax_loss: 0.25}
finetune:
  roles:
    train_file: srl/en_ewt-up-dev.conllu
    validation_file: srl/en_ewt-up-test.conllu
    num_train_epochs: 8
    train_sampling_strategy: group_by_length
