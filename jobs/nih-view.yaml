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
# To fine-tune a network instead: --set "model={name: resnet18}" --set data.image_size=128
model: {name: vit_small_patch14_dinov2, frozen: true}
train: {epochs: 4, batch_size: 32, learning_rate: 1.0e-3}
methods: [baseline, recommended]
seeds: [0]
threshold: {rule: tpr, value: 0.7}
audit: {margin: 0.1}
