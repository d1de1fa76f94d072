from dataclasses import replace

import jax
import jax.numpy as jnp
import nibabel as nib
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.special import softmax

import ctgcn
from ctgcn import Config, InputError, copd_cv, open_cohort
from ctgcn.data.synthetic.emphysema import Emphysema
from ctgcn.graphs.blocks import stack_clusters
from ctgcn.graphs.laplacian import scaled_laplacian
from ctgcn.graphs.regions import owners, region_graphs
from ctgcn.imaging.lungs import lung_mask
from ctgcn.models.chebyshev import chebyshev
from ctgcn.models.regions import RegionGcn
from ctgcn.training.regions import focal_loss, patient_scores
from tests.writers import write_manifest, write_nifti


def network_on(graphs, layer, order=3):
    net = RegionGcn(8, 2, order, layer, equal=not np.ptp(graphs.n_node))
    params = jax.jit(net.init)(jax.random.PRNGKey(0), graphs, owners(graphs))
    return jax.jit(net.apply)(params, graphs, owners(graphs)), params["params"]


@pytest.mark.parametrize(("sizes", "order"), [([4, 4, 4], 3), ([2, 7, 3], 4)])
def test_the_clique_shortcut_equals_the_general_chebyshev_layer(sizes, order):
    x = np.random.default_rng(0).standard_normal((12, 5), "f")
    found, params = network_on(region_graphs(x, np.array(sizes)), "chebyshev", order)

    @jax.jit
    def general(x):
        owner = np.repeat(np.arange(3), sizes)
        layout, sends = stack_clusters(owner), jnp.ones(12, bool)
        real = [stack < 12 for stack in layout.stacks]
        edges = [(r[:, :, None] & r[:, None]) * (1 - jnp.eye(r.shape[1])[None]) for r in real]
        laplacian, x = (
            scaled_laplacian(layout, edges, layout.arrange(sends, False), exact=True),
            layout.arrange(x),
        )
        for index in range(4):
            x = chebyshev(laplacian, jax.nn.relu(x) if index else x, params[f"weights{index}"])
        return layout.restore(x, 12)

    np.testing.assert_allclose(found, general(x), atol=1e-4)


def test_plain_layers_on_listed_cliques_equal_the_shortcut():
    x, sizes = np.random.default_rng(0).standard_normal((9, 5), "f"), np.array([1, 5, 3])
    listed, short = (
        network_on(region_graphs(x, sizes, *more), "plain")[0] for more in ((x, 4), ())
    )
    np.testing.assert_allclose(listed, short, atol=1e-5)


def test_attention_equals_its_definition():
    rng = np.random.default_rng(0)
    x, places = rng.standard_normal((10, 5), "f"), rng.normal(size=(10, 3))
    graphs = region_graphs(x, np.array([8, 2]), places, 3)
    found, params = network_on(graphs, "attention")
    hears = np.eye(10, dtype=bool)
    hears[graphs.receivers, graphs.senders] = True
    assert not hears[:8, 8:].any()
    for index in range(4):
        y = (np.maximum(x, 0) if index else x) @ params[f"weights{index}"][0]
        asks, offers = np.asarray(y @ params[f"attention{index}"]["kernel"]).T
        scores = np.add.outer(asks, offers)
        x = softmax(np.where(hears, np.maximum(scores, 0.2 * scores), -np.inf), 1) @ y
    np.testing.assert_allclose(found, x, atol=1e-5)


@pytest.mark.parametrize("gamma", [0, 2])
def test_the_focal_loss_is_optaxs_without_a_class_weight(gamma):
    logits, label = jnp.array([[0.0, 2], [1, -3], [0, 0.5], [4, 4]]), jnp.array([1, 0, 0, 1])
    expected = optax.sigmoid_focal_loss(logits[:, 1] - logits[:, 0], label, gamma=gamma)
    np.testing.assert_allclose(focal_loss(logits, label, gamma), expected, rtol=1e-3)


def test_the_patient_rules():
    ill, sizes = np.array([0.9, 0.6, 0.2, 0.7]), np.array([3, 1])
    logits = np.log(np.c_[ill, 1 - ill])
    for rule, expected in {"mean": 1.7 / 3, "all": 0.2, "noisy_or": 1 - 0.1 * 0.4 * 0.8}.items():
        found = patient_scores(logits, sizes, rule, 0)
        np.testing.assert_allclose(found, [[expected, 1 - expected], [0.7, 0.3]])


def bags(seed=0, patients=60):
    """One region in each ill patient stands out."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 7, patients)
    owner = np.repeat(np.arange(patients), sizes)
    table = pd.DataFrame(rng.normal(size=(len(owner), 6))).add_prefix("f")
    table.iloc[(np.cumsum(sizes) - 1)[1::2], :2] += 4
    return table.assign(
        patient=[f"p{seed}-{n}" for n in owner], label=np.where(owner % 2, "copd", "control")
    )


def opened(table, path, **options):
    table.to_csv(path, index=False)
    return open_cohort(path, **options)


def test_a_table_of_regions_from_study_to_new_patients(tmp_path):
    table, sweep = bags(), {"roi_rule": ["all", "noisy_or"]}
    config = Config(
        folds=2, epochs=150, gcn_learning_rate=0.01, methods=["gcn", "lightgbm"], sweep=sweep
    )
    study = copd_cv(opened(table, tmp_path / "t.csv"), config, tmp_path / "run")
    assert list(study.predictions.query("method == 'gcn'").patient) == list(table.patient.unique())
    auc = {name: found["auc"]["value"] for name, found in study.metrics.items()}
    assert auc["gcn"] > 0.9
    assert auc["lightgbm@roi_rule=noisy_or"] > 0.7 > auc["lightgbm@roi_rule=all"]

    new = bags(1, 20)
    new[new.columns[::-1]].to_csv(tmp_path / "new.csv", index=False)
    found = ctgcn.predict(study.workdir, tmp_path / "new.csv", tmp_path / "new")
    assert found.metrics["gcn"]["auc"]["value"] > 0.9
    regions = pd.read_csv(found.workdir / "regions.csv")
    assert regions.p_positive[new.f0 + new.f1 > 6].mean() > 0.8
    alone = opened(
        new[new.patient == "p1-3"].drop(columns="label"),
        tmp_path / "one.csv",
        regions=True,
        known_classes=[],
    )
    score = ctgcn.predict(study.workdir, alone, tmp_path / "one").predictions.p_copd.item()
    assert score == pytest.approx(found.predictions.p_copd[3], abs=1e-5)


def test_a_backbone_takes_the_feature_matrix_in_one_split(tmp_path):
    config = Config(methods=["cnn"], backbone="light2", shape=(8, 8), holdout=(4, 1, 1), epochs=30)
    found = copd_cv(opened(bags(patients=120), tmp_path / "t.csv"), config, tmp_path / "run")
    trained = ctgcn.load_model(found.workdir)["replicas"]["seed0-fold0"]["trained_on"]
    assert (len(trained), len(found.predictions)) == (80, 20)
    assert found.metrics["cnn"]["auc"]["value"] > 0.8


SMALL = Config(folds=2, rois=6, roi_size=7, epochs=40, methods=["gcn", "emphysema"])


def test_scans_from_study_to_a_map_within_the_users_own_mask(tmp_path):
    sweep = {"roi_features": ["cnn"], "roi_edges": ["near"]}
    config = replace(SMALL, sweep=sweep, widths=(4, 6), pretrain_epochs=1, conv="native")
    study = copd_cv(ctgcn.phantom_cohort(8), config, tmp_path / "run")
    assert list(study.metrics) == ["gcn", "emphysema", "gcn@roi_features=cnn roi_edges=near"]
    assert (study.workdir / "figures/regions.png").exists()

    scan = Emphysema(99, True, "Vendor B").read()
    right = lung_mask(scan.voxels, scan.spacing) & (np.arange(96) > 47)[:, None, None]
    write_nifti(tmp_path / "scan.nii", scan.voxels, scan.affine)
    for name, mask in {"right": right, "all": np.ones_like(right)}.items():
        write_nifti(tmp_path / f"{name}.nii", mask.astype(np.uint8), scan.affine)
    manifest = write_manifest(tmp_path / "m.csv", [{"path": "scan.nii", "mask": "right.nii"}])
    found = ctgcn.predict(study.workdir, manifest, tmp_path / "new")
    drawn, regions = (
        nib.load(found.workdir / "saliency/scan-1.nii.gz"),
        pd.read_csv(found.workdir / "regions.csv"),
    )
    assert not drawn.get_fdata()[~right].any()
    assert drawn.get_fdata().max() == pytest.approx(regions.p_positive.max(), abs=0.005)
    assert regions.emphysema_index[0] == pytest.approx((scan.voxels[right] < -950).mean())
    with pytest.raises(InputError, match="implausible volume"):
        ctgcn.predict(
            study.workdir, write_manifest(manifest, [{"path": "scan.nii", "mask": "all.nii"}])
        )
