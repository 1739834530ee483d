# %%
import numpy as np

rng = np.random.default_rng(0)
# %%
grid = rng.integers(0, 10, (4, 5))
# %%
grid
# %%
grid.shape, grid.dtype, grid.nbytes
# %%
grid[::2, ::-1]
# %%
grid.sum(axis=0)
# %%
grid - grid.mean(axis=1, keepdims=True)
# %%
(grid > 5).sum()
# %%
grid[grid % 2 == 0]
# %%
np.sort(grid, axis=1)
# %%
np.unique(grid, return_counts=True)
# %%
points = rng.normal(size=(500, 2))
# %%
distances = np.linalg.norm(points[:, None] - points, axis=-1)
# %%
distances.argsort(axis=1)[:5, 1]
# %%
np.percentile(distances, [25, 50, 75])
# %%
np.cov(points.T)
# %%
np.linalg.eigvalsh(np.cov(points.T))
# %%
np.histogram(points[:, 0], bins=5)
# %%
np.polyfit(points[:, 0], points[:, 1], 1)
# %%
grid.T @ grid
# %%
grid.reshape(2, 10)
# %%
np.vstack([grid, grid[:1]])
# %%
np.split(grid, 2)
# %%
np.where(grid > 4, grid, 0)
# %%
grid[[0, 2], [1, 3]]
# %%
np.add.accumulate(grid, axis=1)
# %%
np.multiply.outer(grid[0], grid[1])
# %%
np.clip(grid, 2, 7)
# %%
np.partition(grid.ravel(), 3)[:3]
# %%
np.bincount(grid.ravel())
# %%
np.searchsorted(np.sort(points[:, 0]), [-1, 0, 1])
# %%
np.linalg.svd(points, full_matrices=False).S
# %%
np.abs(np.fft.rfft(points[:, 0])).argmax()
# %%
people = np.array([("Oslo", 1.7), ("Bodø", 0.1)], dtype=[("town", "U8"), ("size", "f4")])
# %%
people[people["size"] > 1]["town"]
