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
# %%
raw.columns
# %%
raw.memory_usage(deep=True)
# %%
raw.name.value_counts(dropna=False)
# %%
raw.rain.ffill().head()
# %%
raw.rain.isna().mean()
# %%
raw.groupby("name").rain.count()
# %%
raw.name.replace({"Bodø": "Bodo"}).unique()
# %%
raw.name.str[:2].head()
# %%
raw.name.str.split("e").head()
# %%
raw.rain.clip(upper=10).max()
# %%
raw.convert_dtypes().dtypes
# %%
raw.iloc[3:6]
# %%
raw.loc[raw.rain.between(5, 10), "name"].head()
# %%
clean["wet"] = clean.rain.map(lambda rain: rain > 5)
# %%
clean.sort_values(["wet", "name"])
# %%
clean.to_csv("clean.csv", index=False)
# %%
pd.read_csv("clean.csv")
