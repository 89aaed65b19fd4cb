tables:
  customers: {file: customers.csv, id: customer_id}
  products: {file: products.csv, id: product_id}
  orders:
    file: orders.csv
    id: order_id
    time: date
    links: {customer_id: customers, product_id: products}
  reviews: {file: reviews.csv, time: date, links: {customer_id: customers}}
