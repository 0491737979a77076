# Deleanu, 2020, with unscaled inputs. The batch size is taken from the four-layer network. `cry sweep` runs the grid.
hear: recording
level: keep
augment: none
settings:
  hidden: [256, 256]
  dropout: [0.3, 0.2]
  logit_dropout: 0.2
  class_weight: balanced
  scale: none
  epochs: 50
  batch_size: 64
  last_batch: short
  learning_rate: 1e-3
  schedule: constant
  weight_decay: 0
  input_noise: 0
grid:
  - {dropout: [0.3, 0.2], logit_dropout: 0.2, class_weight: balanced}
  - {dropout: 0, logit_dropout: 0, class_weight: balanced}
  - {dropout: 0, logit_dropout: 0, class_weight: none}
