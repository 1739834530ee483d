# %%
import matplotlib.pyplot as plt
import numpy as np

rng = np.random.default_rng(0)
# %%
x = np.linspace(0, 10, 200)
# %%
plt.plot(x, np.sin(x), label="sin")
plt.plot(x, np.cos(x), "--", label="cos")
plt.legend()
plt.show()
# %%
sample = rng.normal(size=2000)
# %%
sample.mean(), sample.std()
# %%
plt.hist(sample, bins=30)
plt.show()
# %%
plt.scatter(sample[:300], sample[300:600], c=sample[600:900])
plt.colorbar()
plt.show()
# %%
plt.rcParams["figure.figsize"]
# %%
figure, axes = plt.subplots(1, 2, sharey=True)
axes[0].bar(list("abc"), [3, 1, 2])
axes[1].step(range(3), [3, 1, 2])
plt.show()
# %%
axes[0].get_ylim()
# %%
plt.style.available[:5]
# %%
figure.get_size_inches()
# %%
counts, edges = np.histogram(sample, bins=12)
# %%
counts
# %%
edges.round(2)
# %%
means = sample.reshape(20, 100).mean(axis=1)
# %%
errors = sample.reshape(20, 100).std(axis=1) / 10
# %%
plt.errorbar(range(20), means, errors, fmt=".")
plt.show()
# %%
height = np.sin(x)[:, None] * np.cos(x)
# %%
height.shape, height.min(), height.max()
# %%
plt.imshow(height, origin="lower")
plt.show()
# %%
plt.get_cmap("viridis")(0.5)
# %%
axes[1].set_title("Steps").get_text()
# %%
[label.get_text() for label in axes[0].get_xticklabels()]
# %%
figure.savefig("bars.png")
