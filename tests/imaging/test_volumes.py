import itertools

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray.cohort.phantom import draw_brain
from fairscale_ray.imaging.load import UnreadableImage, load_mask, load_preprocessed
from fairscale_ray.imaging.settings import Preprocessing

VOXELS, BRAIN = draw_brain(32, 0, cue=True)
VIEW = Preprocessing(shape=(16, 20, 16))
orientations = st.builds(
    lambda axes, signs: list(zip(axes, signs, strict=True)),
    st.sampled_from(list(itertools.permutations(range(3)))),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
)


def save(path, voxels, orientation=((0, 1), (1, 1), (2, 1)), affine=None):
    volume = nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine)
    volume.as_reoriented(np.array(orientation)).to_filename(path)
    return str(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("volumes")


@pytest.fixture(scope="module")
def expected(folder):
    return load_preprocessed(save(folder / "plain.nii", VOXELS), save(folder / "brain.nii", BRAIN), [VIEW])[0]


@given(orientations, orientations)
def test_any_axis_order_of_volume_and_mask_gives_the_same_array(folder, expected, of_volume, of_mask):
    volume, mask = save(folder / "a.nii.gz", VOXELS, of_volume), save(folder / "b.nii", BRAIN, of_mask)
    assert np.array_equal(load_preprocessed(volume, mask, [VIEW])[0], expected)


def test_the_brain_fills_the_array_and_nothing_outside_it_stays(folder):
    voxels, brain = np.full((12, 12, 12), 900, np.int16), np.zeros((12, 12, 12), np.uint8)
    brain[2:10, 1:9, 3:11], voxels[2:10, 1:9, 3:7], voxels[2:10, 1:9, 7:11] = 3, 100, 500
    brain[2, 1, 3] = 0
    paths = save(folder / "a.nii", voxels), save(folder / "b.nii", brain)
    wanted = np.broadcast_to([51] * 4 + [255] * 4, (8, 8, 8)) * (brain[2:10, 1:9, 3:11] > 0)
    assert np.array_equal(load_preprocessed(*paths, [Preprocessing(shape=(8, 8, 8))])[0], wanted)
    assert np.array_equal(load_mask(paths[1], (8, 8, 8)), wanted > 0)


def test_tissue_maps_add_up_and_intensity_units_do_not_matter(folder, expected):
    maps = [save(folder / f"c{number}.nii", np.float32(0.3) * (BRAIN > 0)) for number in (1, 2)]
    volume = save(folder / "a.nii", VOXELS[..., None] * np.float32(7.5))
    assert np.abs(load_preprocessed(volume, "|".join(maps), [VIEW])[0].astype(int) - expected).max() <= 1
    with pytest.raises(UnreadableImage, match="its mask: it is empty"):
        load_preprocessed(volume, maps[0], [VIEW])


def test_another_spacing_with_the_mask_on_its_own_grid(folder, expected):
    finer = np.diag([0.5, 1, 1, 1])
    finer[0, 3] = -0.25
    volume = save(folder / "a.nii", VOXELS.repeat(2, axis=0), affine=finer)
    assert (
        np.abs(load_preprocessed(volume, str(folder / "brain.nii"), [VIEW])[0].astype(int) - expected).mean()
        < 3
    )


def test_bad_volumes_are_refused_with_their_cause(folder):
    whole = nibabel.Nifti1Image(VOXELS, np.eye(4))
    header = whole.header.copy()
    header.set_data_shape((4000, 4000, 4000))
    causes = {
        "not a NIfTI": b"text" * 200,
        "above the limit": header.binaryblock + whole.to_bytes()[348:],
        "Expected .* bytes": whole.to_bytes()[:-100],
        "one 3D volume": nibabel.Nifti1Image(np.stack([VOXELS] * 2, -1), np.eye(4)).to_bytes(),
        "blank": nibabel.Nifti1Image(VOXELS * 0, np.eye(4)).to_bytes(),
    }
    for cause, data in causes.items():
        (folder / "bad.nii").write_bytes(data)
        with pytest.raises(UnreadableImage, match=cause):
            load_preprocessed(str(folder / "bad.nii"), None, [VIEW])
    with pytest.raises(UnreadableImage, match="takes 2D images"):
        load_preprocessed(str(folder / "bad.nii"), None, [Preprocessing()])


def test_the_real_volumes_come_out_aligned_with_each_other(shared_data):
    scans, masks = (sorted((shared_data / "ixi" / kind).iterdir()) for kind in ("t1", "seg"))
    view = Preprocessing(shape=(32, 32, 32))
    brains = np.array(
        [load_preprocessed(str(scan), str(mask), [view])[0] for scan, mask in zip(scans, masks, strict=True)]
    )
    mean = brains.mean(axis=0)
    assert len(brains) == 10
    assert min(np.corrcoef(brain.ravel(), mean.ravel())[0, 1] for brain in brains) > 0.85
    mirrored = [np.corrcoef(mean.ravel(), np.flip(mean, axis).ravel())[0, 1] for axis in range(3)]
    assert mirrored[0] > 0.95 > max(mirrored[1:])  # the first axis runs from left to right
    assert mean[:, :16, :8].sum() > 2 * mean[:, 16:, :8].sum()  # the cerebellum is low and at the back
