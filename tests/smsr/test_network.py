import pytest
import torch
from torch.nn import functional

from leanpix.smsr.masks import Sampler, gumbel_softmax
from leanpix.smsr.network import SMSR
from leanpix.smsr.recipe import PRESETS
from tests.smsr.networks import as_batch, noise_picture, random_network


def test_paper_preset_has_the_papers_985_thousand_weights():
    sizes = {key: weight.numel() for key, weight in SMSR(PRESETS["paper"].architecture).named_parameters()}
    assert round(sum(size for key, size in sizes.items() if "ch_mask" not in key), -3) == 985_000


def test_one_logit_samples_as_the_two_class_gumbel_softmax():
    torch.manual_seed(0)
    ours = gumbel_softmax(torch.full((50_000,), 0.8), torch.tensor(0.4))
    theirs = functional.gumbel_softmax(torch.tensor([0.3, 1.1]).expand(50_000, 2), tau=0.4)[:, 1]
    levels = torch.linspace(0.05, 0.95, 19)
    torch.testing.assert_close(ours.quantile(levels), theirs.quantile(levels), atol=0.02, rtol=0)


def test_soft_layers_are_the_papers_four_convs():
    network = random_network(modules=1)
    layers, soft = network.body[0].body, Sampler(channel=torch.sigmoid)
    features, mask = torch.randn(1, 16, 6, 6), torch.rand(1, 1, 6, 6)
    shares = layers.ch_mask.softmax(3)[0, :, :, 0].T[..., None, None]
    outputs, dense_in = [features], 1.0
    for conv, dense in zip(layers.body, shares, strict=True):
        from_dense, from_sparse = conv(outputs[-1] * dense_in), conv(outputs[-1] * (1 - dense_in))
        to_dense, to_sparse = from_dense + from_sparse * mask, (from_dense + from_sparse) * mask
        outputs.append((to_dense * dense + to_sparse * (1 - dense)).relu())
        dense_in = dense
    torch.testing.assert_close(layers(features, mask, soft)[0], layers.collect(torch.cat(outputs[1:], 1)))


def test_sampled_masks_pass_gradients_to_both_kinds_of_logit_on_odd_sizes():
    network = random_network().requires_grad_()

    def sample(logits):
        return gumbel_softmax(logits, torch.tensor(1.0))

    network(as_batch(noise_picture(7, 9)), Sampler(sample, sample)).image.square().mean().backward()
    for module in network.body:
        assert module.body.ch_mask.grad.abs().sum() > 0
        assert module.spa_mask[0].weight.grad.abs().sum() > 0


@pytest.mark.parametrize("masks", ["both", "spatial", "channel", "none"])
def test_sparsity_term_is_the_share_of_features_computed(masks):
    output = random_network(masks=masks, dense_channels=(8, 8, 0, 0))(as_batch(noise_picture(8, 8)))
    on = torch.stack(output.masks).mean().item()
    expected = {"both": 0.25 + 0.75 * on, "spatial": on, "channel": 0.25, "none": 1}[masks]
    assert output.sparsity_term.item() == pytest.approx(expected)
