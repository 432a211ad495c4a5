# accelerate launch --config_file launch/one_gpu.yaml -m dacbert pretrain ...
# Precision and compilation are the command's own flags, and suit the card by default.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_machines: 1
num_processes: 1
