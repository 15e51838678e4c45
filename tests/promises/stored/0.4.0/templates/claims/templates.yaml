templates:
- answer_choices: no ||| yes
  jinja: '{{ text }}, so {{ claim }}? ||| {{ answer_choices[label] }}'
  name: follows
- jinja: '{% if label %}{{ text }} ||| {{ claim }}{% endif %}'
  name: say
