templates:
  - name: is_positive
    jinja: |-
      {{ text }}
      Is this review positive? ||| {{ answer_choices[label] }}
    answer_choices: No ||| Yes
    metrics: [Accuracy]

  - name: buyer_mood
    jinja: |-
      A customer wrote: "{{ text }}"
      Were they disappointed or pleased? ||| {{ answer_choices[label] }}
    answer_choices: disappointed ||| pleased
    metrics: [Accuracy]

  - name: write_review
    jinja: |-
      Write a {{ ["negative", "positive"][label] }} review of this product: {{ product }} ||| {{ text }}
    metrics: [BLEU, ROUGE]
    original_task: false
