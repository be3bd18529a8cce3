learning_rate: 3e-3
num_train_epochs: 2
batch_size: 16
max_length: 16
