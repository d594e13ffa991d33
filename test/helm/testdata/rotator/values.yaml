# Follow the recipe for a chart that used genCA.
fromGenCA: false
# Ship the Secret: "Opaque", "TLS" with no data, or "blank TLS" with empty values.
emptySecret: ""
withoutConversion: false
