# 4-10-3, with 15 validation rows for every 70 that train. The text names no scaling.
hear: recording
level: keep
augment: none
settings:
  hidden: 10
  first_weights: uniform
  epochs: 250
  validation_share: 0.176
  patience: 6
  clip: 0
  class_weight: none
