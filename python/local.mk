# pip builds the package, and python/check tests it. Here it only joins the tarball.
EXTRA_DIST += MANIFEST.in pyproject.toml setup.py docs/python.md docs/pytorch.md docs/peers.md \
	docs/federated.md \
	python/_corf_programs.py python/check python/declarations.py python/requirements.txt \
	python/bench/allreduce.py python/bench/overhead.py python/bench/steps.c python/corf/py.typed \
	$(filter-out %/_declarations.py,$(patsubst $(srcdir)/%,%,$(wildcard \
		$(srcdir)/python/corf/*.py $(srcdir)/python/corf/*.pyi $(srcdir)/python/corf/torch/*.py \
		$(srcdir)/examples/python/*.py $(srcdir)/tests/python/*.py)))
