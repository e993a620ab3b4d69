# Wang et al., "Drop the shortcuts", on chest X-rays: experiments A to D, every method, distortion at
# training and test time, single distortions, and CheXpert as the external cohort. About 30 GPU-hours, by estimate.
name: paper1-xray
data:
  format: mimic
  root: mimic-cxr-jpg
  attributes: [race, age, sex]
  keep_groups: {race: [White, Black, Asian]}
  split: {test: 0.3, validation: 0.14}
  image_size: 224
external:
  chexpert:
    format: chexpert
    root: CheXpert-v1.0
    hispanic: ignore
    keep_groups: {race: [White, Black, Asian]}
model: {name: densenet121.tv_in1k, pooling: max}
train:
  optimizer: adam
  learning_rate: 1.0e-3
  weight_decay: 0
  schedule: step
  step_epochs: 2
  step_factor: 0.951229  # e^−0.05
  batch_size: 128
  epochs: 15
  patience: 4
threshold: {rule: f1}
methods:
  - baseline
  # Distortion at training time, at test time, and at both. As published, each image is distorted once.
  - {method: augment, settings: {augment.fixed: true}}
  - tta
  - {method: augment+tta, settings: {augment.fixed: true}}
  # The other methods, on all three attributes at once.
  - {method: balanced, settings: {balanced.attributes: &all [race, age, sex]}}
  - {method: adversarial, settings: {adversarial.attributes: *all}}
  - {method: mmd, settings: {mmd.attributes: *all}}
  - {method: mean-match, settings: {mean-match.attributes: *all}}
  - {method: fairalm, settings: {fairalm.attributes: *all}}
  - {method: stratified, name: stratified-race}
  - {method: stratified, name: stratified-age, settings: {stratified.attributes: [age]}}
  - {method: stratified, name: stratified-sex, settings: {stratified.attributes: [sex]}}
  # The same with distortions on top.
  - {method: balanced+augment, settings: {balanced.attributes: *all, augment.fixed: true}}
  - {method: adversarial+augment, settings: {adversarial.attributes: *all, augment.fixed: true}}
  - {method: mmd+augment, settings: {mmd.attributes: *all, augment.fixed: true}}
  - {method: mean-match+augment, settings: {mean-match.attributes: *all, augment.fixed: true}}
  - {method: fairalm+augment, settings: {fairalm.attributes: *all, augment.fixed: true}}
  - {method: stratified+augment, name: stratified-race+augment, settings: {augment.fixed: true}}
  # One distortion at a time, at full and at half strength.
  - {method: rotation, settings: {rotation.fixed: true}}
  - {method: shear, settings: {shear.fixed: true}}
  - {method: scale, settings: {scale.fixed: true}}
  - {method: fisheye, settings: {fisheye.fixed: true}}
  - {method: rotation, name: rotation-half, settings: {rotation.fixed: true, rotation.strength: 0.5}}
  - {method: shear, name: shear-half, settings: {shear.fixed: true, shear.strength: 0.5}}
  - {method: scale, name: scale-half, settings: {scale.fixed: true, scale.strength: 0.5}}
  - {method: fisheye, name: fisheye-half, settings: {fisheye.fixed: true, fisheye.strength: 0.5}}
seeds: [0, 1, 2]
audit:
  primary: {label: No Finding, attribute: race, metric: error_rate}
shortcuts:
  inspect: true               # experiment A
  networks: [race, age, sex]  # experiment B
  probe: true                 # experiment D
  saliency: [baseline, augment]
