# The recipe `best` at the tiny size, in half of tiny.yaml's steps. docs/results.md has the commands.
seeds: [1, 2, 3]
pretrain:
  recipe: best-tiny
  prepared_dir: out/results/rows
  chunker_name_or_path: out/results/short_chunker
  max_steps: 750
  max_eval_samples: 1024
  eval_steps: 300
  save_steps: 500
  bf16: true
  use_cpu: true
arms:
  crammed: {architecture: crammed}
  best:
blimp:
  data_dir: blimp
  max_pairs: 100
  bf16: true
