title: "B[FM]²: flow matching for EEG"
author: the bfm2 contributors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [_build, ".*", notebooks]

execute:
  execute_notebooks: "off" # The book shows stored outputs; make publish refreshes them.

bibtex_bibfiles: [book/references.bib]

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

sphinx:
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon]
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    bibtex_default_style: plain
    bibtex_reference_style: author_year
    html_css_files: [book.css]
    html_static_path: [book/_static]
    html_theme_options:
      home_page_in_toc: true
      navbar_persistent: [] # Else a second search bar appears.
      search_bar_text: Search this book
    mathjax_path: mathjax/tex-svg-full.js # Served with the book, so maths works offline.
    myst_heading_anchors: 3
    napoleon_use_ivar: true
    nb_merge_streams: true
