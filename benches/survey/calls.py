"""The calls of the survey, each beside the obvious one, in the names that `inputs` defines."""

from typing import NamedTuple


class Pair(NamedTuple):
    """`check` tells whether our answer `a` agrees with the obvious one, `b`. Not all pairs compute the same thing."""

    ours: str
    theirs: str
    check: str = "True"


SAME = "close(a, b)"
SPECTRUM = "close(a.eigenvalues, b[0])"
#: A batch keeps as many eigenvalues as its problems can have.
SPECTRA = "close(a.eigenvalues, b[:, : a.n_components])"
SINGULAR_VALUES = "close(a.singular_values_, b.singular_values_, 1e-2)"
NODES = "methods.nodes_as_near(Y_cells, a.nodes, b)"
ON_GRAPH = "methods.as_near(Y_cells, array(a.reconstruct(Y)), b[graphs.nearest(Y_cells, b)])"
FILLED = "impute(holed, mean, W, s)"

#: These go through every way in, sparse matrices included.
SPARSE = [
    Pair("kl.fit(X)", "fit(X)", SPECTRUM),
    Pair("kl.fit(X, k, scale=True)", "fit(X, k, scale=True)", SPECTRUM),
    Pair("kl.fit(X, k, weights=w)", "fit(dense(X), k, weights=w)", "close(a.eigenvalues, b[0], 0.02)"),
    Pair(
        "kl.fit(X, k, column_weights=areas)",
        "eigenpairs(covariance(X) * np.outer(areas, areas) ** 0.5, k)",
        "close(a.eigenvalues, b[0], 1e-4)",
    ),
    Pair("kl.linalg.covariance(X)", "covariance(X)", SAME),
    Pair("pca.transform(X)", "scores(X, mean, W)", SAME),
    Pair("pca.residuals(X)", "residuals(X, mean, W)", SAME),
    Pair("PCA(k).fit(X_table)", "decomposition.PCA(k).fit(X_table)", SINGULAR_VALUES),
    Pair("estimator.transform(X_table)", "their_estimator.transform(X_table)", "close(a, b, 1e-2)"),
    Pair("our_sklearn.TruncatedSVD(k).fit(X_table)", "decomposition.TruncatedSVD(k).fit(X_table)", SINGULAR_VALUES),
]

#: These go through every dense way in.
EVERY_WAY = [
    Pair("kl.fit_chunks(chunks, k)", "fit_chunks(chunks, k)", SPECTRUM),
    Pair("our_sklearn.IncrementalPCA().fit(X_table)", "decomposition.IncrementalPCA().fit(X_table)", SINGULAR_VALUES),
    Pair("kl.fit_groups(X, labels)", "fit_groups(X, labels)", SPECTRA),
    Pair("kl.GroupMoments().update(X, labels)", "grouped_sums(X, labels)", "close(a.n_samples, b[0])"),
    Pair("fleet.transform(X, labels)", "like(X, fleet_parts(X, fleet, labels)[0])", SAME),
    Pair("fleet.residuals(X, labels)", "like(X, fleet_parts(X, fleet, labels)[1]())", SAME),
    Pair("kl.stats.monitor(fleet, X, labels)", "fleet_monitor(X, fleet, labels)", "close(a.t2, b[0], 1e-4)"),
    Pair("kl.stats.monitor(pca, X)", "monitor(X, mean, W, s, n)"),
    Pair("kl.stats.categories(pca, X, kinds)", "categories(X, mean, W, kinds)", "close(a.v_test, b[1], 1e-3)"),
    Pair(
        "kl.stats.cross_validate(X, y, max_components=k, folds=folds)",
        "analyst.fold_loop(array(X), y, k, folds)",
        "close(a.errors, b, 1e-4)",
    ),
    Pair("ica.transform(Y)", "scores(Y, ica.mean, ica.unmixing.T)", SAME),
    Pair("pursuit.transform(Y)", "scores(Y, pursuit.mean, pursuit.directions.T)", SAME),
    Pair("network.transform(Y)", "like(Y, methods.through(array(Y), *layers[:2]))"),
    Pair("kernel.transform(Y_few)", "their_kernel.transform(array(Y_few))", "close(abs(array(a)), abs(b), 1e-3)"),
    Pair(
        "curve.reconstruct(Y)",
        "like(Y, methods.on_edges(array(Y), curve))",
        "methods.as_near(Y_cells, *map(array, (a, b)))",
    ),
    Pair("som.assign(Y)", "graphs.nearest(array(Y), som.nodes)", "np.mean(a == b) > 0.99"),
]

#: Reading the rows is a small part of these, so only the small input takes every way in.
ITERATIONS = [
    Pair("kl.fit_robust(X, k)", "analyst.robpca(array(X)[np.arange(max(n, 500)) % n], k)"),
    Pair("kl.fit_ica(Y, k)", "latent.fast_ica(array(Y), k)"),
    Pair(
        "kl.fit_pursuit(Y)",
        "latent.scipy_pursuit(array(Y), 10)",
        "a.index_value > 0.98 * latent.holes((Y_cells - a.mean) @ b.T)",
    ),
    Pair(
        "kl.fit_kernel(Y_few, k, gamma=gamma)",
        "decomposition.KernelPCA(k, kernel='rbf', gamma=gamma).fit(array(Y_few))",
        "close(a.eigenvalues * (a.n_samples - 1), b.eigenvalues_)",
    ),
    Pair(
        "kl.fit_bottleneck(Y, 2)",
        "methods.perceptron(array(Y), 2)",
        "methods.as_near(Y_cells, array(a.reconstruct(Y)), b)",
    ),
    Pair("kl.fit_curve(Y, 12)", "methods.elastic_curve(array(Y), 12)", ON_GRAPH),
    Pair("kl.fit_elastic_map(Y)", "graphs.numpy_map(array(Y))"),
    Pair("kl.fit_tree(Y, 20)", "methods.spanning_tree(array(Y), 20)"),
    Pair("kl.fit_som(Y, (20, 20))", "graphs.numpy_som(array(Y))", NODES),
    Pair("kl.fit_gas(Y, 30)", "methods.k_means(array(Y), 30)", NODES),
]

#: These take arrays in C order, or inputs of their own.
ONE_WAY = [
    # Fits.
    Pair("kl.fit(X, 0.9)", "fit(X)", "close(a.spectrum, b[0])"),
    Pair("kl.fit(X, counts=counts)", "fit(X, weights=counts)", "close(a.eigenvalues, b[0], 0.02)"),
    Pair("kl.fit(X.T, k)", "fit_wide(X.T, k)", SPECTRUM),
    Pair("kl.fit(X.T)", "fit_wide(X.T)", SPECTRUM),
    Pair("kl.fit(X, k).components", "fit(X, k)", "close(abs(a.T), abs(b[1]))"),
    Pair("kl.fit(X, k).explained_variance_ratio", "(values := fit(X)[0])[:k] / values.sum()", SAME),
    Pair("kl.fit(X, k).loadings", "(found := fit(X, k))[1] * np.sqrt(found[0])", "close(abs(a), abs(b))"),
    Pair("kl.fit(X, k).transform(X)", "scores(X, X.mean(axis=0), fit(X, k)[1])", "close(abs(a), abs(b))"),
    Pair("kl.fit(store, k)", "fit(store[:], k)", SPECTRUM),
    Pair("kl.fit(lazy, k)", "fit(lazy.compute(), k)", SPECTRUM),
    Pair("kl.fit_chunks(lambda: np.array_split(X.T, 3), k)", "fit_wide(X.T, k)", SPECTRUM),
    Pair("kl.fit_covariance(C)", "eigenpairs(C)", SPECTRUM),
    Pair("kl.fit_covariance(C, k, n_samples=n, mean=mean, scale=True)", "eigenpairs(C, k, scale=True)", SPECTRUM),
    Pair("kl.fit_pairwise(few, pairs)", "fit_pairs(few, pairs)", SPECTRUM),
    Pair(
        "kl.fit_pairwise(few, kl.InverseDistance())",
        "fit_pairs(few, inverse_distances(few))",
        "close(a.explained_variance_ratio, b[0] / b[0].sum())",
    ),
    Pair(
        "kl.fit_pairwise(few, kl.ClassWeights(classes))",
        "fit_pairs(few, 1.0 * (classes != classes[:, None]))",
        SPECTRUM,
    ),
    Pair("kl.fit_tensor(stack, k)", "greedy_terms(stack, k)"),
    Pair("kl.fit_mixed(mixed_table, k, ddof=0)", "analyst.indicators(mixed_table, k)", "close(a.eigenvalues, b)"),
    Pair("kl.linalg.jacobi_eigh(C)", "eigenpairs(C)", "close(a[0], b[0])"),
    Pair("kl.linalg.jacobi_eigh(matrices)", "eigenpairs(matrices)", "close(a[0], b[0])"),
    Pair("kl.linalg.power_eigh(C, k)", "eigenpairs(C, k)", "close(a[0], b[0])"),
    # What a fit gives.
    Pair("pca.transform(X, whiten=True)", "(X - mean) @ (W / np.sqrt(s[:k]))", SAME),
    Pair("pca.transform(X, out=out)", "np.matmul(X - mean, W, out=out)"),
    Pair("pca.transform(row)", "(row - mean) @ W", SAME),
    Pair("pca.transform(row, out=out_row)", "np.matmul(row - mean, W, out=out_row)"),
    Pair("pca.transform(row_list)", "(row_list - mean) @ W", SAME),
    Pair("pca.transform(sparse_row)", "scores(sparse_row, mean, W)", SAME),
    Pair("pca.inverse_transform(T)", "T @ W.T + mean", SAME),
    Pair("pca.inverse_transform(t)", "W @ t + mean", SAME),
    Pair("pca.reconstruct(X)", "reconstruct(X, mean, W)", SAME),
    Pair("pca.reconstruct(row)", "(row - mean) @ W @ W.T + mean", SAME),
    Pair("pca.residuals(row)", "(z := row - mean) - z @ W @ W.T", SAME),
    Pair("pca.reproduced()", "W * s[:k] @ W.T", SAME),
    Pair("pca.affine()", "(A := W / pca.scale[:, None]), -mean @ A", "close(a[1], b[1])"),
    Pair("pca.align(whole)", "W * np.sign((W * whole.components[:k].T).sum(axis=0))"),
    Pair("pca.flip([0])", "W * np.where(np.arange(k) == 0, -1, 1)", "close(a.components.T, b)"),
    Pair("pca.rename(list('abcde')[:k])", "pd.DataFrame(W, columns=list('abcde')[:k])"),
    Pair("str(pca.table(sort=True, blank=0.1))", "str(pd.DataFrame(W).sort_values(0).mask(lambda w: abs(w) < 0.1))"),
    Pair("tensor.transform(stack)", "term_scores(stack, tensor.mean, *tensor.factors[1:])", SAME),
    Pair("tensor.inverse_transform(tensor.scores)", "term_sum(tensor.scores, tensor.mean, *tensor.factors[1:])", SAME),
    Pair("mixed.transform(mixed_table)", "methods.mixed_scores(mixed_table, mixed.components.T)"),
    # Gaps and cell weights.
    Pair("kl.fit(nicked, k, missing='drop')", "fit(nicked[~np.isnan(nicked).any(axis=1)], k)", SPECTRUM),
    Pair("kl.fit(holed, k, missing='fit')", "fill_and_refit(holed, k)", "close(a.eigenvalues, s[:k], 0.1)"),
    Pair("kl.fit(holed, missing='fit')", "fill_and_refit(holed, k)", "close(a.eigenvalues, s, 0.1)"),
    Pair(
        "kl.fit(holed, k, missing='fit', gap_model='factors')",
        "fill_and_refit(holed, k)",
        "close(a.eigenvalues, s[:k], 0.1)",
    ),
    Pair("kl.fit(X, k, cell_weights=trust)", "weighted_terms(X, trust, k)"),
    Pair("pca.impute(holed)", FILLED),
    Pair("pca.transform(holed, missing='fit')", f"scores({FILLED}, mean, W)"),
    Pair("pca.transform(holed[0], missing='fit')", "scores(impute(holed[:1], mean, W, s), mean, W)"),
    Pair("pca.transform(X, cell_weights=trust)", "weighted_scores(X, mean, W, trust)", SAME),
    Pair("pca.residuals(holed, missing='fit')", f"residuals({FILLED}, mean, W)"),
    Pair("kl.regress(pca, holed, y, missing='fit')", f"regress({FILLED}, mean, W, y)"),
    Pair("kl.stats.monitor(pca, holed, missing='fit')", f"monitor({FILLED}, mean, W, s, n)"),
    Pair("kl.stats.row_quality(pca, holed, missing='fit')", f"row_quality({FILLED}, mean, W)"),
    Pair("kl.select.parallel(few_holed, draws=20, missing='fit')", "[fill_and_refit(few_holed, k) for _ in range(21)]"),
    Pair(
        "kl.stats.bootstrap(few_holed, k, draws=20, missing='fit')", "[fill_and_refit(few_holed, k) for _ in range(21)]"
    ),
    Pair("kl.stats.cross_validate(few_holed, missing='fit')", "[fill_and_refit(few_holed, k) for _ in range(10)]"),
    Pair("fleet.transform(holed, labels, missing='fit')", f"fleet_parts({FILLED}, fleet, labels)[0]"),
    Pair(
        "kl.fit_groups(few_holed, classes, k, missing='fit')",
        "[fill_and_refit(few_holed[classes == label], k) for label in range(3)]",
    ),
    # Streams and fleets.
    Pair("moments.update(X)", "update(sums, X)"),
    Pair("moments.update(row)", "update(sums, row)"),
    Pair("moments.decay(0.9999)", "[np.multiply(part, 0.9999, out=part) for part in sums]"),
    Pair("moments.fit(k)", "eigenpairs(sums[1] / n - np.outer(mean, mean), k)"),
    Pair("moments.covariance()", "sums[1] / n - np.outer(mean, mean)"),
    Pair("group_moments.fit(k)", "fit_sums(*group_sums)[0]", SPECTRA),
    Pair("group_moments + group_moments", "[part + part for part in group_sums]"),
    Pair("group_moments.decay(0.9999)", "[part * 0.9999 for part in group_sums]"),
    Pair("group_moments.update(X[:1], labels[:1])", "update([group_sums[1][0], group_sums[2][0]], row)"),
    Pair("kl.fit_many(stack)", "fit_stack(stack)", SPECTRUM),
    Pair(
        "kl.fit_groups(keyed, ['site', 'unit'], k)",
        "np.array([fit(part.iloc[:, :p])[0] for _, part in keyed.groupby(['site', 'unit'])])",
        SPECTRA,
    ),
    Pair("kl.fit_neighborhoods(X, indices)", "fit_stack(X[indices])", SPECTRUM),
    Pair(
        "kl.fit_rolling(few, window=60, step=5)",
        "fit_stack(few[np.arange(0, len(few) - 59, 5)[:, None] + np.arange(60)])",
        SPECTRUM,
    ),
    Pair("kl.fit_rolling(panel, k, window='84D', step=5)", "fit_spans(panel, '84D', 5)", SPECTRA),
    Pair("batch.transform(stack)", "(stack - batch.mean[:, None]) @ batch.components.swapaxes(1, 2)", SAME),
    Pair(
        "keyed_fleet.transform(keyed, errors='mark')",
        "fleet_parts(keyed.iloc[:, :p], keyed_fleet, keyed.groupby(['site', 'unit']).ngroup())[0]",
        SAME,
    ),
    Pair("fleet.transform(X[:1], labels[:1])", "fleet_parts(X[:1], fleet, labels[:1])[0]", SAME),
    Pair("fleet.reconstruct(X, labels)", "X - fleet_parts(X, fleet, labels)[1]()", SAME),
    Pair("kl.stats.monitor(fleet, X[:1], labels[:1])", "fleet_monitor(X[:1], fleet, labels[:1])", "close(a.q, b[1])"),
    Pair("batch[1]", "fit(stack[1], k)", SPECTRUM),
    Pair("batch[::2]", "[part[::2].copy() for part in (batch.mean, batch.components, batch.eigenvalues)]"),
    Pair("3 in fleet", "(labels[: len(fleet)] == 3).any()"),
    Pair(
        "kl.PCABatch.concat([batch, batch])",
        "[np.concatenate([part, part]) for part in (batch.mean, batch.components, batch.eigenvalues)]",
    ),
    # Analysis.
    Pair("kl.select.variance(s, 0.9)", "np.searchsorted(s.cumsum(), 0.9 * s.sum()) + 1", "a == b"),
    Pair("kl.select.kaiser(s)", "(s > s.mean()).sum()", "a == b"),
    Pair("kl.select.kaiser(pca)", "(s > s.mean()).sum()", "a == b"),
    Pair("kl.select.broken_stick(s)", "broken_stick(s)", "a == b"),
    Pair("kl.select.scree(s)", "np.argmax(np.linspace(s[0], s[-1], len(s)) - s) + 1"),
    Pair("kl.select.parallel(few, draws=20)", "parallel_analysis(few, 20, 0)"),
    Pair("kl.select.clusters(clustering)", "10 - np.argmax(np.diff(np.log(clustering.heights[-10:])))", "a == b"),
    Pair("kl.stats.bartlett(whole)", "bartlett(whole.eigenvalues, n)", "close(a.p_value, b)"),
    Pair("kl.stats.wilks(whole)", "bartlett(whole.eigenvalues, n + 1)", "close(a.p_value, b)"),
    Pair("kl.stats.equal_eigenvalues(pca)", "equal_eigenvalues(s, n)"),
    Pair("kl.stats.eigenvalue_intervals(pca)", "intervals(s[:k], n)"),
    Pair("kl.stats.loading_tests(whole)", "loading_tests(whole.eigenvalues, whole.components.T, n)"),
    Pair("kl.stats.kmo(whole)", "kmo(R)", "close(a.per_feature, b[1])"),
    Pair("kl.stats.bootstrap(few, k, draws=20)", "bootstrap(few, k, 20)"),
    Pair(
        "kl.stats.cross_validate(X, max_components=k, folds=folds)",
        "validate_cells(X, k, folds)",
        "close(a.errors[0], b[0])",
    ),
    Pair("kl.stats.row_quality(pca, X)", "row_quality(X, mean, W)", "close(a.cos2, b[0])"),
    Pair("kl.stats.supplementary(pca, X, y)", "supplementary(X, mean, W, y)", "close(np.ravel(a), b)"),
    Pair("kl.stats.monitor(pca, X[:1])", "monitor(X[:1], mean, W, s, n)"),
    Pair("kl.regress(pca, X, y)", "regress(X, mean, W, y)", "close(a.p_values, b[1])"),
    Pair("kl.regress(pca, X, responses)", "np.linalg.lstsq(np.column_stack([np.ones(n), (X - mean) @ W]), responses)"),
    Pair("regression.predict(X)", "X @ mean + 1.0"),
    Pair("kl.rotate(pca)", "varimax(pca.loadings)"),
    Pair("rotation.transform(X)", "(X - mean) @ W"),
    Pair(
        "kl.cluster(few, n_clusters=3)",
        "hierarchy.fcluster(hierarchy.linkage(few, 'average'), 3, 'maxclust')",
        "sorted(a.sizes) == sorted(np.bincount(b)[1:])",
    ),
    Pair("clustering.describe(few_mixed)", "methods.v_tests(few_mixed, clustering.labels)"),
    # Other methods than PCA.
    Pair(
        "kl.fit_ica(Y, k, orthogonal=False)",
        "latent.picard.picard(Y.T, n_components=k, ortho=False, extended=True, random_state=0)",
    ),
    Pair("kl.fit_ica(Y)", "latent.fast_ica(Y, p)"),
    Pair("ica.transform(Y[0])", "ica.unmixing @ (Y[0] - ica.mean)", SAME),
    Pair("ica.inverse_transform(sources)", "sources @ ica.mixing.T + ica.mean", SAME),
    Pair("ica.reconstruct(Y, exclude=[0])", "(Y - ica.mean) @ ica.unmixing[1:].T @ ica.mixing[:, 1:].T + ica.mean"),
    Pair("kl.fit_pursuit(Y_few, index='friedman')", "latent.scipy_pursuit(Y_few, 10)"),
    Pair("network.transform(Y[0])", "methods.through(Y[0], *layers[:2])"),
    Pair("network.inverse_transform(codes)", "methods.through(codes, *layers[2:])"),
    Pair("network.reconstruct(Y)", "methods.through(methods.through(Y, *layers[:2]), *layers[2:])"),
    Pair("network.transform(Y_holed, missing='fit')", f"methods.through({FILLED}, *layers[:2])"),
    Pair("kl.fit_kernel(Y_few, k)", "decomposition.KernelPCA(k, kernel='rbf', gamma=gamma).fit(Y_few)"),
    Pair(
        "kl.fit_kernel(Y_few, k, kernel='poly', gamma=gamma)",
        "decomposition.KernelPCA(k, kernel='poly', gamma=gamma).fit(Y_few)",
        "close(a.eigenvalues * (a.n_samples - 1), b.eigenvalues_)",
    ),
    Pair(
        "kl.fit_kernel(Y_few, k, kernel='laplacian', gamma=0.1)",
        "embedding.leading_pairs(np.exp(-0.1 * distance.cdist(Y_few, Y_few, 'cityblock')), k)",
        "close(a.eigenvalues * (a.n_samples - 1), b[0])",
    ),
    Pair("kl.fit_kernel(Y, k, kernel='cosine')", "fit(Y / np.linalg.norm(Y, axis=1, keepdims=True), k)", SPECTRUM),
    Pair(
        "kl.fit_kernel(Y, k, gamma=gamma, landmarks=50)",
        "methods.nystroem(Y, k, gamma, 50)",
        "close(a.eigenvalues, b, 0.02)",
    ),
    Pair("kernel.transform(Y[0])", "np.exp(-gamma * np.sum((Y_few - Y[0]) ** 2, axis=1)) @ their_kernel.eigenvectors_"),
    Pair("kl.fit_mds(D)", "embedding.classical_numpy(D, 2)", SPECTRUM),
    Pair("kl.fit_mds(condensed)", "embedding.classical_numpy(distance.squareform(condensed), 2)", SPECTRUM),
    Pair("kl.fit_mds(D, method='metric')", "manifold.smacof(D, init=embedding.classical_numpy(D, 2)[1], n_init=1)"),
    Pair(
        "kl.fit_mds(D, method='nonmetric')",
        "manifold.smacof(D, metric=False, init=embedding.classical_numpy(D, 2)[1], n_init=1, max_iter=30)",
    ),
    Pair("mds.transform(D)", "methods.gower(D, mds.coordinates)", "close(a, mds.coordinates, 1e-6)"),
    Pair("metric_mds.transform(D[:50])", "methods.place(D[:50], metric_mds.coordinates)", "close(a, b, 0.05)"),
    Pair("kl.fit_curve(Y_holed, 12, missing='fit')", "methods.elastic_curve(Y, 12)", ON_GRAPH),
    Pair("kl.fit_som(Y_holed, (20, 20), missing='fit')", "graphs.numpy_som(Y)"),
    Pair("curve.transform(Y)", "methods.on_edges(Y, curve)"),
    Pair("curve.transform(Y[0])", "methods.on_edges(Y[:1], curve)"),
    Pair("surface.transform(Y)", "methods.on_edges(Y, surface)"),
    Pair("tree.branches(Y)", "methods.on_edges(Y, tree)"),
    Pair("tree.distance(Y, 0)", "methods.on_edges(Y, tree)"),
    Pair("gas.reconstruct(Y)", "gas.nodes[graphs.nearest(Y, gas.nodes)]", SAME),
    Pair("som.assign(Y[0])", "np.argmin(np.sum((som.nodes - Y[0]) ** 2, axis=1))", "a == b"),
    Pair(
        "som.assign(Y_holed, missing='fit')", "methods.nearest_with_gaps(Y_holed, som.nodes)", "np.mean(a == b) > 0.99"
    ),
    Pair("som.quantization_error(Y)", "methods.quantization_error(Y, som.nodes)", SAME),
    Pair("som.topographic_error(Y)", "methods.topographic_error(Y, som.nodes, 10)", SAME),
    # Adapters. Spark needs a JVM, and is among the workloads of `python -m benches`.
    Pair(
        "PCA(k, whiten=True).fit_transform(X)",
        "decomposition.PCA(k, whiten=True).fit_transform(X)",
        "close(a, b, 1e-2)",
    ),
    Pair("estimator.inverse_transform(T)", "their_estimator.inverse_transform(T)", "close(a, b, 1e-2)"),
    Pair("estimator.score_samples(X)", "their_estimator.score_samples(X)", "close(a, b, 1e-2)"),
    Pair(
        "our_sklearn.Transformer(kl.fit_ica, n_components=k).fit_transform(Y)",
        "decomposition.FastICA(k, random_state=0).fit_transform(Y)",
    ),
    Pair("kl.dask.fit(lazy, k)", "eigenpairs(da.cov(lazy, rowvar=False).compute(), k)", SPECTRUM),
    Pair("kl.dask.transform(pca, lazy).compute()", "((lazy - mean) @ W).compute()", SAME),
    Pair("our_xarray.fit(field, k).pca", "fit(field.stack(point=['lat', 'lon']), k)", SPECTRUM),
    Pair("eofs.transform(field)", "xr.dot(field - eofs.mean, eofs.components, dim=['lat', 'lon'])", SAME),
    Pair("eofs.reconstruct(field)", "field.copy(data=reconstruct(X, mean, W).reshape(field.shape))", SAME),
    Pair(
        "our_anndata.pca(anndata.AnnData(X), k)",
        "anndata.AnnData(X, obsm={'X_pca': decomposition.PCA(k).fit_transform(X)})",
    ),
    Pair("our_onnx.export(pca)", "skl2onnx.to_onnx(their_estimator, X[:1])"),
    # Files.
    Pair("saved(pca)", "save(pca)"),
    Pair("saved(batch)", "save(batch)"),
    Pair("saved(som)", "save(som, 'nodes', 'edges', 'counts')"),
    Pair("saved(kernel)", "save(their_kernel, 'X_fit_', 'eigenvalues_', 'eigenvectors_')"),
    *(
        Pair(f"kl.load(BytesIO({model}_file))", f"dict(np.load(BytesIO(their_{model}_file)))")
        for model in ("pca", "batch", "som", "kernel")
    ),
    # Plots.
    Pair("drawn(kl.plot.scree, pca)", "drawn(pictures.scree, s)"),
    Pair("drawn(kl.plot.scores, pca, X)", "drawn(pictures.scores, (X - mean) @ W)"),
    Pair("drawn(kl.plot.scores, pca, X, color=y)", "drawn(pictures.dots, *((X - mean) @ W).T[:2], y)"),
    Pair("drawn(kl.plot.biplot, pca, X)", "drawn(pictures.biplot, (X - mean) @ W, pca.loadings)"),
    Pair("drawn(kl.plot.correlation_circle, pca)", "drawn(pictures.correlation_circle, pca.correlations)"),
    Pair("drawn(kl.plot.dendrogram, clustering)", "drawn(hierarchy.dendrogram, clustering.linkage, 50, 'lastp')"),
    Pair("drawn(kl.plot.loadings, pca)", "drawn(pictures.heat, pca.loadings)"),
    Pair("drawn(kl.plot.profiles, pca)", "drawn(pictures.lines, W)"),
    Pair("drawn(kl.plot.validation, validation)", "drawn(pictures.lines, validation.errors[:, None])"),
    Pair("drawn(kl.plot.outlier_map, monitoring)", "drawn(pictures.dots, monitoring.t2, monitoring.q)"),
    Pair("drawn(kl.plot.monitor, monitoring, 't2')", "drawn(pictures.lines, monitoring.t2[:, None])"),
    Pair("drawn(kl.plot.contributions, monitoring, 0)", "drawn(pictures.bars, residuals(row, mean, W) ** 2)"),
    Pair("drawn(kl.plot.rolling, rolling)", "drawn(pictures.lines, rolling.explained_variance_ratio)"),
    Pair("drawn(kl.plot.sources, ica, Y)", "drawn(pictures.lines, sources)"),
    Pair("drawn(kl.plot.shepard, mds, D)", "drawn(pictures.dots, condensed, distance.pdist(mds.coordinates))"),
    Pair("drawn(kl.plot.graph, tree, Y)", "drawn(pictures.graph, tree, Y)"),
    Pair("drawn(kl.plot.data_map, som)", "drawn(pictures.heat, som.counts.reshape(som.shape))"),
]
