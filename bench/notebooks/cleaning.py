# %%
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
# %%
raw = pd.DataFrame(
    {
        "name": [" Oslo", "bergen ", None, "OSLO", "Bodø"] * 40,
        "rain": ["12", "x", "7.5", None, "3"] * 40,
    }
)
# %%
raw.head()
# %%
raw.isna().sum()
# %%
raw.info()
# %%
raw["name"] = raw.name.str.strip().str.title()
# %%
raw.name.unique()
# %%
raw["rain"] = pd.to_numeric(raw.rain, errors="coerce")
# %%
raw.rain.describe()
# %%
raw.dropna().shape
# %%
raw.dropna(subset=["name"]).tail()
# %%
raw.rain.fillna(raw.rain.median()).head()
# %%
raw.rain.interpolate().head(7)
# %%
raw.duplicated().sum()
# %%
clean = raw.dropna().drop_duplicates().reset_index(drop=True)
# %%
clean
# %%
clean.name.str.len()
# %%
clean.name.str.contains("o")
# %%
clean.rename(columns=str.upper)
# %%
clean.to_dict("records")
