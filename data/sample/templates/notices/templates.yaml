templates:
  - name: answer
    jinja: |-
      {{ context }}
      Question: {{ question }}
      Answer: ||| {{ answer }}
    metrics: [Squad]

  - name: question_first
    jinja: |-
      {{ question }} Copy the answer from this notice.
      {{ context }} ||| {{ answer }}
    metrics: [Squad]

  - name: write_question
    jinja: |-
      {{ context }}
      Ask a question whose answer is "{{ answer }}". ||| {{ question }}
    metrics: [BLEU, ROUGE]
    original_task: false
