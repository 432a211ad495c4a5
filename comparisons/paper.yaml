# The same at the paper's size: a GPU day for each arm and seed, with data from the Hub. Start it once for each GPU.
seeds: [1, 2, 3]
pretrain:
  recipe: paper
arms:
  crammed: {architecture: crammed}
  spacy: {chunker: spacy}
  learned: {chunker: learned}
  random: {chunk_control: random}
blimp:
glue:
  task_name: all
