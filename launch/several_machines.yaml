# On each machine, with its own number from 0, and the first one's address:
# accelerate launch --config_file launch/several_machines.yaml --machine_rank 0 --main_process_ip ADDRESS -m dacbert pretrain ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 8  # GPUs over all machines
main_process_port: 29500
rdzv_backend: static
same_network: true
