"""SMSR (Wang et al., CVPR 2021): the network, its training, its checkpoints and its export to ONNX."""
