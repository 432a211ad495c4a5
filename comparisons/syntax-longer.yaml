# The first two arms of syntax.yaml at the recipes' own length: on one core, this is their ten minutes on two.
seeds: [1]
pretrain:
  recipe: best-tiny
  train_file: [corpus/wiki, corpus/books]
  max_words: 1000000
  validation_split_percentage: 3
  budget: 20m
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
