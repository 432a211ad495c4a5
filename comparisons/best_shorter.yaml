# best.yaml in fewer steps, so that the two runs lie on either side of tiny's final loss.
seeds: [1, 2, 3]
pretrain:
  recipe: best-tiny
  prepared_dir: out/results/rows
  chunker_name_or_path: out/results/short_chunker
  max_steps: 600
  max_eval_samples: 1024
  eval_steps: 300
  save_steps: 500
  bf16: true
  use_cpu: true
arms:
  crammed: {architecture: crammed}
  best:
