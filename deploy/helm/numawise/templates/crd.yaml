{{- /* Not in crds/, which Helm would neither upgrade nor remove. Agents rebuild every object. */ -}}
{{ .Files.Get "generated/crd.yaml" }}
