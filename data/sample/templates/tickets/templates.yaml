templates:
  - name: topic
    jinja: |-
      {{ text }}
      Is this ticket about billing, delivery, an account or a bug? ||| {{ topic }}
    answer_choices: billing ||| delivery ||| account ||| bug
    metrics: [Accuracy]

  - name: route
    jinja: |-
      {% set teams = {"billing": 0, "delivery": 1, "account": 2, "bug": 3} -%}
      Which team should answer this message? The teams are {{ answer_choices | join(", ") }}.
      Message: {{ text }} ||| {{ answer_choices[teams[topic]] }}
    answer_choices: Finance ||| Shipping ||| Membership ||| Engineering
    metrics: [Accuracy]
