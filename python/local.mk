# pip builds the package, and python/check tests it. Here it only joins the tarball.
EXTRA_DIST += MANIFEST.in pyproject.toml setup.py \
	python/_corf_programs.py python/check python/declarations.py python/requirements.txt \
	python/corf/py.typed \
	$(filter-out %/_declarations.py,$(patsubst $(srcdir)/%,%,$(wildcard \
		$(srcdir)/python/corf/*.py $(srcdir)/python/corf/*.pyi $(srcdir)/python/corf/torch/*.py \
		$(srcdir)/examples/python/*.py $(srcdir)/tests/python/*.py)))
