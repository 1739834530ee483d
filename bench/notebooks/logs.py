# %%
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
# %%
lines = pd.Series(
    [
        f"GET /{rng.choice(['cart', 'home', 'search'])}/{n % 17} {rng.choice([200, 200, 404, 500])} {rng.integers(900)}ms"
        for n in range(1000)
    ]
)
# %%
lines.head()
# %%
requests = lines.str.extract(r"/(?P<page>\w+)/(?P<item>\d+) (?P<status>\d+) (?P<ms>\d+)")
# %%
requests.head()
# %%
requests = requests.astype({"item": int, "status": int, "ms": int})
# %%
requests.dtypes
# %%
requests.status.value_counts()
# %%
requests.groupby("page").ms.quantile(0.95)
# %%
errors = requests[requests.status >= 500]
# %%
len(errors) / len(requests)
# %%
errors.groupby(["page", "item"]).size().nlargest(5)
# %%
requests.page.str.upper().unique()
# %%
pd.get_dummies(requests.page).mean()
# %%
requests.assign(slow=requests.ms > 500).groupby("page").slow.mean()
# %%
requests.to_json("requests.json", orient="records")
# %%
pd.read_json("requests.json").equals(requests)
# %%
lines.str.len().max()
# %%
lines.str.startswith("GET").all()
# %%
lines.str.count("/").unique()
# %%
lines.str.split(expand=True).head()
# %%
lines[lines.str.contains(" 404 ")].head(3)
# %%
lines.str.replace(r"\d+", "N", regex=True).value_counts()
# %%
requests.ms.describe()
# %%
requests.ms.rolling(50).median().max()
# %%
(requests.status // 100).value_counts()
# %%
pd.crosstab(requests.page, requests.status, normalize="index")
# %%
requests.status.ne(requests.status.shift()).cumsum().value_counts().max()
# %%
requests.groupby("page").cumcount().tail()
# %%
requests.groupby("page").head(1)
# %%
errors.ms.mean() - requests.ms.mean()
# %%
errors.page.mode()
# %%
errors.head(3).to_dict("records")
