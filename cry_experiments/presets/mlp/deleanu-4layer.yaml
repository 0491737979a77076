# Deleanu, 2020. Its inputs are unscaled, so it tends to answer one class. `cry sweep` runs the grid.
hear: recording
level: keep
augment: none
settings:
  hidden: [1024, 256, 64]
  dropout: 0
  class_weight: none
  scale: none
  epochs: 50
  batch_size: 64
  last_batch: short
  learning_rate: 1e-3
  schedule: constant
  weight_decay: 0
  input_noise: 0
grid:
  epochs: [50, 200]
  learning_rate: [1e-3, 5e-4, 1e-4, 5e-5, 1e-5]
