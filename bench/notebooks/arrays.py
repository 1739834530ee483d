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
