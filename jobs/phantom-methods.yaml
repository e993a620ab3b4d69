# The papers' methods, and a few others, against the phantom's planted gap, on over 3,000 positive test patients.
name: phantom-methods
data:
  format: phantom
  labels: [Opacity, Nodule]
  attributes: [sex]
  image_size: 64
  equalize: false
  phantom: {train: 1500, validation: 1200, test: 6200, seed: 1}
model: {name: small}
train: {epochs: 8, batch_size: 64, learning_rate: 1.0e-2}
methods:
  - baseline
  - clahe
  - mask
  - crop
  - augment
  - rotation
  - shear
  - scale
  - fisheye
  - jitter
  - tta
  - augment+tta
  - balanced
  - {method: balanced, name: balanced-by-label, settings: {balanced.by_label: true}}
  - resample
  - {method: resample, name: resample-by-label, settings: {resample.by_label: true}}
  - stratified
  - reweigh
  - class-weight
  - adversarial
  - mmd
  - mean-match
  - fairalm
  - groupdro
  - dfr
  - group-threshold
  - prior-offset
seeds: [0, 1, 2, 3, 4]
audit: {margin: 0.1}
tracking: {models: false}
