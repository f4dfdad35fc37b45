from dataclasses import replace

import pytest
import torch

from leanpix.smsr.objective import Objective
from leanpix.smsr.recipe import PRESETS, Recipe, schedule
from leanpix.smsr.settings import choose, load_start
from leanpix.smsr.soap import Soap
from leanpix.smsr.start import initial_network, make_optimizer
from tests.smsr.networks import as_batch, noise_picture, random_network
from tests.smsr.shapes import draw_shapes


@pytest.mark.parametrize(
    ("epoch", "rate", "temperature", "weight"),
    [(0, 2e-4, 1, 0), (25, 2e-4, 0.95, 0.05), (199, 2e-4, 0.602, 0.1), (200, 1e-4, 0.6, 0.1), (999, 1.25e-5, 0.4, 0.1)],
)
def test_paper_schedule(epoch, rate, temperature, weight):
    recipe, step = PRESETS["paper"].recipe, epoch * 1000 + 500
    assert schedule(recipe, step, step / recipe.steps) == pytest.approx((rate, temperature, weight, False))


def test_a_sparsity_weight_replaces_the_density():
    assert choose("lite", sparsity_weight=0.3).recipe.density is None


def test_init_keeps_the_checkpoints_network():
    settings = choose(init="lite", scale=3)
    assert settings.architecture == replace(PRESETS["lite"].architecture, scale=3)
    assert settings.recipe.learning_rate < PRESETS["lite"].recipe.learning_rate


def test_weights_of_another_scale_start_near_their_old_picture():
    start, settings = load_start("lite", 4), choose("lite", scale=2)
    low = as_batch(draw_shapes(0))
    with torch.no_grad():
        wanted = torch.nn.functional.avg_pool2d(
            initial_network(start.architecture, settings.recipe, start)(low).image, 2
        )
        taken_over, fresh = (
            initial_network(settings.architecture, settings.recipe, s)(low).image for s in (start, None)
        )
    assert (taken_over - wanted).std() < 0.3 * (fresh - wanted).std()


def test_soap_solves_a_badly_conditioned_problem_that_holds_adam_up():
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(12, 12)).Q * torch.logspace(0, -2, 12)
    target, errors = 0.2 * torch.randn(6, 12), []
    for make in (lambda weight: Soap([(weight, 1.0)]), lambda weight: torch.optim.Adam([weight])):
        weight = torch.zeros(6, 12, requires_grad=True)
        optimizer = make(weight)
        for step in range(1000):
            optimizer.zero_grad()
            ((weight - target) @ mixing @ torch.randn(12, 32)).square().sum().backward()
            optimizer.param_groups[0]["lr"] = 0.03 * (1 - step / 1000)
            optimizer.step()
        errors.append((weight - target).std().item())
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("tile", [1, 4])
@pytest.mark.parametrize("offset", [-30.0, 30.0])
def test_steering_brings_back_masks_that_are_all_off_or_all_on(tile, offset):
    objective = Objective(random_network(tile=tile, modules=1), Recipe(density=0.4), mixed_precision=False)
    objective.network.shift_masks(torch.tensor([offset]))
    low, one = as_batch(noise_picture(24, 24)), torch.tensor(1.0)
    for _ in range(120):
        objective.steer(objective(low, torch.zeros(1, 3, 48, 48), one, one, False).excess, 0.0)
    assert objective.network(low).masks[0].mean() == pytest.approx(0.4, abs=0.1)


def test_trained_masks_keep_their_density_unless_told_otherwise():
    settings, low = choose(init="lite"), as_batch(draw_shapes(0))
    network = initial_network(settings.architecture, settings.recipe, load_start("lite", 2))
    objective = Objective(network, settings.recipe, mixed_precision=False)
    objective.calibrate([(low, torch.zeros(1, 3, 128, 160))])
    assert objective.densities.tolist() == pytest.approx([mask.mean().item() for mask in network(low).masks])
    assert choose(init="lite", density=0.3).recipe.density == 0.3


@pytest.mark.parametrize(("preset", "teaching"), [("lite", True), ("lite", False), ("paper", False)])
def test_a_step_stays_on_its_device_and_reads_nothing_back(preset, teaching):
    """As on a GPU, a tensor left on the CPU is an error here; and meta tensors have no values to read."""
    settings = choose(preset, channels=16, modules=1)
    network = initial_network(settings.architecture, settings.recipe, None)
    objective = Objective(network, settings.recipe, mixed_precision=False).to("meta")
    low, high, half = (torch.empty(shape, device="meta") for shape in ((2, 3, 8, 8), (2, 3, 16, 16), ()))
    losses = objective(low, high, half, half, teaching)
    losses.total.backward()
    if preset == "lite":
        objective.steer(losses.excess, 0.5)
        optimizer = make_optimizer(network, settings.recipe)
        for _ in range(5):
            optimizer.step()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


def test_the_loss_compiles_as_one_graph_whatever_the_schedule_says():
    graphs = []
    objective = Objective(random_network(modules=1, tile=4), PRESETS["lite"].recipe, mixed_precision=True)
    objective.compile(backend=lambda graph, inputs: graphs.append(graph) or graph.forward, fullgraph=True)
    for value in torch.tensor([1.0, 0.4]):
        objective.steer(objective(torch.rand(1, 3, 8, 8), torch.rand(1, 3, 16, 16), value, value, False).excess, 0)
    assert len(graphs) == 1
