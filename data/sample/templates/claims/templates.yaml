templates:
  - name: follows
    jinja: |-
      {{ premise }}
      Does it follow that "{{ hypothesis }}"? ||| {{ answer_choices[label] }}
    answer_choices: Yes ||| No
    metrics: [Accuracy]

  - name: supported
    jinja: |-
      Evidence: {{ premise }}
      Claim: {{ hypothesis }}
      Is the claim supported or unsupported? ||| {{ answer_choices[label] }}
    answer_choices: supported ||| unsupported
    metrics: [Accuracy]

  - name: must_be_true
    jinja: |-
      Suppose this is true: {{ premise }}
      Must this be true as well? {{ hypothesis }} ||| {{ answer_choices[label] }}
    answer_choices: It must ||| Not necessarily
    metrics: [Accuracy]
