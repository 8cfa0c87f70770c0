"""Numbers and categories together: 944 voters of the 1996 American National Election Study, shipped in statsmodels."""

import karhunen as kl
from statsmodels.datasets import anes96

survey = anes96.load_pandas().data
voters = survey[["age", "educ", "income", "TVnews", "selfLR"]].assign(
    party=survey.PID.map(dict(enumerate(["Democrat"] * 2 + ["independent"] * 3 + ["Republican"] * 2))),
    town=(survey.popul >= 50).map({True: "city", False: "small"}),
)
mixed = kl.fit_mixed(voters, 3)
print(mixed.summary(), mixed.table("contributions"), mixed.table("category_scores"), sep="\n\n")
print(kl.stats.categories(mixed, voters, survey.vote.map({0: "Clinton", 1: "Dole"})).summary())
print(kl.cluster(mixed.transform(voters), "ward", 3).describe(voters, alpha=1e-6))
