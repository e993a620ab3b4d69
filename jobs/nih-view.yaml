# A real gap, with nothing planted. Bedside (AP) films come from sicker patients, so a model learns that the view
# predicts Infiltration, and then misses it more often on standing (PA) films. Give the folder with --data.
name: nih-view
data:
  format: nih
  root: nih
  labels: [Infiltration, No Finding, Atelectasis, Cardiomegaly, Effusion, Pneumonia, Pneumothorax]
  attributes: [view, sex, age]
  image_size: 224
  split: {folds: 5}
model: {name: vit_small_patch14_dinov2, frozen: true}
methods: [baseline, recommended]
seeds: [0]
audit: {margin: 0.1}
