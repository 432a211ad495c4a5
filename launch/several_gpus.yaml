# accelerate launch --config_file launch/several_gpus.yaml --num_processes 4 -m dacbert pretrain ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2  # one for each GPU
