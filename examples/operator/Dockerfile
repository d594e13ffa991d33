# Build from the directory that holds go.mod:
#   docker build -f examples/operator/Dockerfile -t example.invalid/operator:dev .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# In a copy of this example, name your own main package.
RUN CGO_ENABLED=0 go build -o /operator ./examples/operator

FROM scratch
COPY --from=build /operator /operator
USER 65532:65532
ENTRYPOINT ["/operator"]
