# %%
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
# %%
import matplotlib.pyplot as plt
import seaborn as sns

# %%
answers = pd.DataFrame(
    {
        "team": rng.choice(["ops", "sales", "design"], 600),
        "years": rng.integers(0, 20, 600),
        "score": rng.normal(7, 1.5, 600).clip(0, 10),
    }
)
# %%
answers.sample(5, random_state=1)
# %%
answers.team.value_counts(normalize=True)
# %%
answers.groupby("team").score.describe()
# %%
answers["senior"] = answers.years >= 8
# %%
answers.groupby(["team", "senior"]).score.mean().unstack()
# %%
answers[["years", "score"]].corr()
# %%
sns.boxplot(answers, x="team", y="score")
plt.show()
# %%
from scipy import stats

# %%
stats.ttest_ind(*(group.score for _, group in answers.groupby("senior"))).pvalue
# %%
pd.qcut(answers.score, 4).value_counts()
# %%
answers.sort_values("score").tail(3)
# %%
answers.team.astype("category").cat.codes.head()
# %%
answers.shape
# %%
answers.dtypes
# %%
answers.score.agg(["mean", "median", "skew"])
# %%
answers.years.value_counts().head()
# %%
answers.groupby("team").senior.mean()
# %%
table = pd.crosstab(answers.team, answers.senior)
# %%
table
# %%
stats.chi2_contingency(table).pvalue
# %%
stats.spearmanr(answers.years, answers.score).statistic
# %%
stats.sem(answers.score)
# %%
answers["z"] = stats.zscore(answers.score)
# %%
answers[answers.z.abs() > 2.5]
# %%
answers.groupby("team").score.rank(pct=True).head()
# %%
answers.pivot_table("score", pd.cut(answers.years, 4), "team")
# %%
(answers.score >= 9).mean() - (answers.score <= 6).mean()
# %%
sns.histplot(answers, x="score")
plt.show()
# %%
answers.describe(include="all")
