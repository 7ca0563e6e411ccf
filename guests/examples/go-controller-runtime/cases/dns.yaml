name: a Website with a hostname gets a record
given:
  - {apiVersion: web.example.com/v1, kind: Website, metadata: {name: shop}, spec: {image: "shop:1", hostname: shop.test}}
http:
  - {method: PUT, url: "https://dns.example.com/v1/records/*", status: 204}
  - {method: DELETE, url: "https://dns.example.com/v1/records/*", status: 204}
requests:
  - {method: PUT, url: "*/records/shop.default", body: {hostname: shop.test, target: shop.default.svc}}
expect:
  - apiVersion: web.example.com/v1
    kind: Website
    metadata: {name: shop, finalizers: [web.example.com/dns-record]}
    status: {conditions: [{type: Available}, {type: Published, status: "True"}]}
---
name: the record is deleted before the Website
given:
  - {apiVersion: web.example.com/v1, kind: Website, metadata: {name: shop}, spec: {image: "shop:1", hostname: shop.test}}
http:
  - {method: PUT, url: "https://dns.example.com/v1/records/*", status: 204}
  - {method: DELETE, url: "https://dns.example.com/v1/records/*", status: 204}
changes:
  - delete: {apiVersion: web.example.com/v1, kind: Website, metadata: {name: shop}}
requests:
  - {method: DELETE, url: "*/records/shop.default"}
absent:
  - {apiVersion: web.example.com/v1, kind: Website, metadata: {name: shop}}
