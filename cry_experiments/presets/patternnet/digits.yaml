# 64-26-10, with 20 validation rows for every 60 that train. The text names no scaling and no limit on epochs.
settings:
  hidden: 26
  first_weights: uniform
  epochs: 2000
  validation_share: 0.25
  patience: 120
  clip: 0
  class_weight: none
