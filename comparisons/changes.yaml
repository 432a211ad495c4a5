# One change at a time to `tiny` with the learned chunker. docs/results.md has the commands.
seeds: [1, 2, 3]
pretrain:
  recipe: tiny
  prepared_dir: out/results/rows
  chunker_name_or_path: out/results/short_chunker
  learning_rate: 8e-3
  max_steps: 1500
  max_eval_samples: 1024
  eval_steps: 300
  save_steps: 500
  bf16: true
  use_cpu: true
arms:
  tiny:
  muon: {muon: true}
  masking: {mlm_probability: 0.3}
  one-table: {share_embeddings: true}
  no-stage1: {stage: 2}
