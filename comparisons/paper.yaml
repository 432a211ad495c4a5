# tiny.yaml at the paper's size: a GPU day for each arm and seed, with data from the Hub. Start it once for each GPU.
# The rate is the paper's, and is not tuned for each arm.
seeds: [1, 2, 3]
pretrain:
  recipe: paper
arms:
  crammed: {architecture: crammed, position_embedding_type: rotary}
  spacy: {chunker: spacy, position_embedding_type: rotary}
  learned: {chunker: learned, position_embedding_type: rotary}
  random: {chunk_control: random, position_embedding_type: rotary}
  crammed-sinusoidal: {architecture: crammed}
  spacy-sinusoidal: {chunker: spacy}
blimp:
glue:
  task_name: all
